apiVersion: 1

providers:
  - name: pacecar
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
