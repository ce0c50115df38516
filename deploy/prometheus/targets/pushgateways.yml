# For runners that use `exporter --push`, such as ["127.0.0.1:9091"].
- targets: []
