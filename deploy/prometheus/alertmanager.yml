route:
  receiver: operator
  group_by: [pipeline]
  group_wait: 10s
  group_interval: 30s
  repeat_interval: 12h

receivers:
  - name: operator
    webhook_configs:
      # Replace this with your own webhook, or another kind of receiver.
      - url: http://127.0.0.1:5001/
        # An event's alert ends after 15 minutes, whether or not anyone dealt with it.
        send_resolved: false
