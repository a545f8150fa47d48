FROM python:3.12-slim AS build
RUN python -m venv /opt/spherule
WORKDIR /source
COPY . .
# Such as `[distributed,embeddings]`.
ARG EXTRAS=""
RUN /opt/spherule/bin/pip install --no-cache-dir --constraint requirements.lock ".$EXTRAS"

FROM python:3.12-slim
# With Redis in the image, one container is a whole service. Compose runs Redis apart instead.
# The base image comes without the standard library's bytecode, and our user could not write it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && python -m compileall -q -x site-packages /usr/local/lib/python3.12 \
    && useradd --uid 10001 --create-home spherule \
    && install --directory --mode 700 --owner spherule --group spherule /data /cache
COPY --from=build /opt/spherule /opt/spherule
ENV PATH=/opt/spherule/bin:$PATH \
    NUMBA_CACHE_DIR=/cache \
    TRITON_CACHE_DIR=/cache/triton \
    SPHERULE_DATA_DIR=/data \
    SPHERULE_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
CMD ["spherule", "serve"]
