# docker compose up                      the API is then at http://127.0.0.1:8000
# docker compose up --scale worker=3     more workers
#
# Settings go in a .env file beside this one. To serve other machines, put POSTFIT_API_KEYS=name:key
# there. Then remove POSTFIT_PUBLISHED_ON_LOOPBACK below, and "127.0.0.1:" from the API's port.
# See docs/operations.md.
name: postfit

x-postfit: &postfit
  build: .
  # Without this, `up` would go on running the image of an earlier checkout.
  pull_policy: build
  init: true
  restart: unless-stopped
  env_file:
    - path: .env
      required: false
  networks: [default, stores]
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-stores: &stores
  POSTFIT_DATABASE_URL: ${POSTFIT_DATABASE_URL:-postgresql://postfit@postgres:5432/postfit}
  # Apart from the URL, where it would need escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:-postfit}
  POSTFIT_REDIS_URL: ${POSTFIT_REDIS_URL:-redis://redis:6379/0}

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
      # Inside the container, whatever .env says. POSTFIT_PORT there is the port that is published.
      POSTFIT_HOST: 0.0.0.0
      POSTFIT_PORT: 8000
      # Without keys, the API then answers only the Docker host and the containers beside it.
      POSTFIT_PUBLISHED_ON_LOOPBACK: "true"
    ports:
      - 127.0.0.1:${POSTFIT_PORT:-8000}:8000
    stop_grace_period: 15s
    healthcheck:
      # http.client loads quickly, and ignores http_proxy.
      test:
        - CMD
        - python
        - -Sc
        - |
          import http.client, sys
          api = http.client.HTTPConnection("127.0.0.1:8000")
          api.request("GET", "/health")
          sys.exit(api.getresponse().status != 200)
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
    networks: [stores]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 3s

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    networks: [stores]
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

networks:
  # Before Engine 28, the host's neighbours may reach even unpublished ports on an ordinary network.
  stores:
    internal: true
