# docker compose up                      the API is then at http://127.0.0.1:8000
# docker compose up --scale worker=3     more workers
#
# To serve other machines, put POSTFIT_API_KEYS=name:key in a .env file beside this one. Then remove
# POSTFIT_PUBLISHED_ON_LOOPBACK below, and "127.0.0.1:" from the API's port. See docs/operations.md.
name: postfit

x-postfit: &postfit
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-stores: &stores
  POSTFIT_DATABASE_URL: postgresql://postfit:${POSTGRES_PASSWORD:-postfit}@postgres:5432/postfit
  POSTFIT_REDIS_URL: redis://redis:6379/0

services:
  migrate:
    <<: *postfit
    command: [migrate]
    restart: "no"
    environment: *stores
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *postfit
    command: [api]
    environment:
      <<: *stores
      POSTFIT_API_KEYS: ${POSTFIT_API_KEYS:-}
      # A container has to listen on all of its addresses. That is safe without keys only because
      # the port below is published on loopback.
      POSTFIT_HOST: 0.0.0.0
      POSTFIT_PUBLISHED_ON_LOOPBACK: "true"
    ports:
      - 127.0.0.1:${POSTFIT_PORT:-8000}:8000
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker:
    <<: *postfit
    command: [worker]
    environment: *stores
    healthcheck:
      test: [CMD, postfit, check-worker]
      interval: 30s
      timeout: 20s
      start_period: 5m

  # Redis holds nothing that the database cannot replace, so it needs no volume.
  redis:
    image: redis:7-alpine
    command: [redis-server, --save, "", --appendonly, "no"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 3s

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: postfit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-postfit}
      POSTGRES_DB: postfit
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that initialises the volume listens only on a socket file.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postfit]
      interval: 5s
      timeout: 3s
      start_period: 30s

volumes:
  database:
