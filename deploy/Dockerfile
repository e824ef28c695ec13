# docker build --file deploy/Dockerfile --tag coterie:0.3.0 .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/*

COPY deploy/requirements.txt /opt/coterie/
RUN pip install --no-cache-dir pyspark==4.1.4 --requirement /opt/coterie/requirements.txt

COPY pyproject.toml README.md /opt/coterie/
COPY lib /opt/coterie/lib
COPY jobs /opt/coterie/jobs
COPY deploy/entrypoint.sh /opt/coterie/
ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark
RUN pip install --no-cache-dir --no-deps /opt/coterie \
    && coterie jars /opt/coterie/jars \
    && cp /opt/coterie/jars/*.jar "$SPARK_HOME/jars/" \
    && useradd --uid 185 --create-home spark

ENV COTERIE_JARS=/opt/coterie/jars NUMBA_CACHE_DIR=/tmp/numba
USER 185
WORKDIR /home/spark
ENTRYPOINT ["tini", "--", "/opt/coterie/entrypoint.sh"]
CMD ["coterie", "--help"]
