# Create the secret, set the image and KAFKA_SERVERS below, then: kubectl apply -k deploy
#   kubectl create secret generic liftstream --from-literal=LIFTSTREAM_SALT=...
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes/workers.yaml, kubernetes/refinement.yaml]
images:
  - {name: liftstream, newName: registry.example.com/liftstream, newTag: 0.1.0}
configMapGenerator:
  - {name: liftstream-config, files: [liftstream.toml]}
  - {name: liftstream-environment, literals: ["KAFKA_SERVERS=kafka:9092"]}
