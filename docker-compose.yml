name: spherule

x-spherule: &spherule
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  env_file:
    - {path: spherule.env, required: false}  # Any other SPHERULE_ settings.
  environment: &environment
    SPHERULE_REDIS_URL: redis://redis:6379
  networks: [default, private]
  volumes:
    - data:/data
    - kernels:/cache
  depends_on:
    redis:
      condition: service_healthy

services:
  api:
    <<: *spherule
    command: [spherule, serve, --workers, "0"]
    environment:
      <<: *environment
      # Without one, a key is generated: `docker compose exec api cat /data/api-key` prints it.
      SPHERULE_API_KEY: ${SPHERULE_API_KEY:-}
      SPHERULE_QUERY_KEY: ${SPHERULE_QUERY_KEY:-}
    ports:
      # Only this machine can reach it, unless SPHERULE_PUBLISH names another address.
      - "${SPHERULE_PUBLISH:-127.0.0.1:8000}:8000"
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 60s

  worker: &worker
    <<: *spherule
    command: [spherule, worker]
    healthcheck:
      # RQ records each worker's host, and the record expires when its heartbeat stops.
      test:
        - CMD
        - python
        - -c
        - |
          import os, socket, redis, rq
          workers = rq.Worker.all(redis.from_url(os.environ["SPHERULE_REDIS_URL"]))
          raise SystemExit(all(worker.hostname != socket.gethostname() for worker in workers))
      interval: 30s
      start_period: 120s

  # docker compose --profile dask up --scale worker=0 --scale dask-worker=4
  # Dask runs whatever reaches it, so its network has no way in or out, and no Redis on it.
  dask-fit-worker:
    <<: *worker
    profiles: [dask]
    build: &with-dask
      context: .
      args: {EXTRAS: "[distributed]"}
    environment:
      <<: *environment
      SPHERULE_DASK_SCHEDULER: tcp://dask-scheduler:8786
    networks: [default, private, dask]

  dask-scheduler: &dask
    profiles: [dask]
    build: *with-dask
    init: true
    restart: unless-stopped
    command: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    networks: [dask]
    healthcheck:
      disable: true

  dask-worker:
    <<: *dask
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard]
    working_dir: /cache
    volumes:
      - data:/data:ro
      - kernels:/cache

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, ""]
    networks: [private]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

networks:
  private:
    internal: true
  dask:
    internal: true

volumes:
  data:
  kernels:
  redis:
