# Replicas of `ferrule serve` under KServe. This has not been run.
# The image is your own, with the package and its extras `serve` and `cuda`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: ferrule
spec:
  predictor:
    minReplicas: 2
    terminationGracePeriodSeconds: 75 # longer than --timeout, for which a replica drains
    containers:
      - name: kserve-container
        image: YOUR_IMAGE
        command: [ferrule, serve, /mnt/models, --name, ferrule, --host, 0.0.0.0, --port, "8080"]
        env:
          - name: STORAGE_URI # KServe copies it to /mnt/models
            value: pvc://models/YOUR_MODEL
          - name: FERRULE_API_KEY
            valueFrom:
              secretKeyRef: { name: ferrule, key: api-key }
        ports:
          - containerPort: 8080
        startupProbe:
          httpGet: { path: /health, port: 8080 }
          periodSeconds: 5
          failureThreshold: 120
        readinessProbe:
          httpGet: { path: /health, port: 8080 }
        livenessProbe:
          httpGet: { path: /health, port: 8080 }
        resources:
          limits:
            nvidia.com/gpu: 1
