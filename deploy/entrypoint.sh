#!/usr/bin/env bash
# Spark on Kubernetes starts a pod with "driver" or "executor", and describes it in variables.
set -eu

if [[ $1 == driver ]]; then
  exec spark-submit --deploy-mode client \
    --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
elif [[ $1 == executor ]]; then
  options=()
  for name in $(printf '%s\n' "${!SPARK_JAVA_OPT_@}" | sort --version-sort); do
    options+=("${!name}")
  done
  exec java "${options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
    --class-path "${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*:${SPARK_CLASSPATH:-}" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --executor-id "$SPARK_EXECUTOR_ID" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" \
    --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP" \
    --cores "$SPARK_EXECUTOR_CORES"
fi
exec "$@"
