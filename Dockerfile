# The official PostgreSQL image with the extension added. This file has not been built or run.
#   docker build --build-arg PG_MAJOR=18 -t snowflake .
#   docker run -e POSTGRES_PASSWORD=secret snowflake -c snowflake.worker_id=1
ARG PG_MAJOR=18

FROM postgres:${PG_MAJOR}-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    g++ make pkg-config libssl-dev libpq-dev libhiredis-dev libcurl4-openssl-dev libcjson-dev \
    libzookeeper-st-dev "postgresql-server-dev-$PG_MAJOR"
COPY . /src
RUN make -C /src clean && make -C /src -j"$(nproc)" && make -C /src install DESTDIR=/out

FROM postgres:${PG_MAJOR}-trixie
RUN apt-get update && apt-get install -y --no-install-recommends libcurl4t64 libhiredis1.1.0 \
    libcjson1 libzookeeper-st2 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /
