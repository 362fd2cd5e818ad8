FROM python:3.11-slim-bookworm

# A container has to listen on all of its addresses. Postfit then needs POSTFIT_API_KEYS, or
# POSTFIT_PUBLISHED_ON_LOOPBACK=true if the port is published on 127.0.0.1.
ENV PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/home/postfit/kernels \
    POSTFIT_DATA_DIR=/home/postfit/data \
    POSTFIT_HEARTBEAT_FILE=/tmp/postfit-heartbeat \
    POSTFIT_HOST=0.0.0.0

RUN useradd --create-home --uid 10001 postfit && chmod 755 /home/postfit

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock /source

USER 10001
WORKDIR /home/postfit

# Any UID may create its database, and read the kernels. Numba compiles those for the building
# machine's processor. On another model, a worker compiles again before it takes its first job.
RUN mkdir --mode 1777 data \
    && python -c "from postfit_engine.precompile import compile_kernels; compile_kernels()"

# All that Postfit writes, so the root may be read-only.
VOLUME ["/home/postfit/data", "/tmp"]

EXPOSE 8000
ENTRYPOINT ["postfit"]
CMD ["serve"]
