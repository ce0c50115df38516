apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [exporter.yaml, pipeline.yaml]
images:
  # Name the image that you built from deploy/Containerfile and pushed.
  - name: model-floor
    newName: registry.example/model-floor
    newTag: 0.1.0
