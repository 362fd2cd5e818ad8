FROM python:3.11-slim-bookworm

ENV PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/home/postfit/kernels \
    POSTFIT_DATA_DIR=/home/postfit/data

RUN useradd --create-home --uid 10001 postfit

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock /source

USER postfit
WORKDIR /home/postfit

# Numba compiles for the building machine's processor. On another model, a worker compiles again
# before it takes its first job.
RUN mkdir data && python -c "from postfit_engine.precompile import compile_kernels; compile_kernels()"

EXPOSE 8000
ENTRYPOINT ["postfit"]
CMD ["serve"]
