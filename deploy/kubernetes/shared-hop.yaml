# Written by scripts/generate-deploy from deploy/helm/offsetwatch.
# One gateway for many applications, which bootstrap at offsetwatch.NAMESPACE.svc:19092.
apiVersion: v1
kind: Service
metadata:
  name: offsetwatch
  labels:
    app.kubernetes.io/instance: "offsetwatch"
    app.kubernetes.io/part-of: offsetwatch
spec:
  selector: {app.kubernetes.io/name: offsetwatch}
  ports:
    - {name: admin, port: 9640}
    - {name: bootstrap, port: 19092}
    - {name: broker-0, port: 19100}
    - {name: broker-1, port: 19101}
    - {name: broker-2, port: 19102}
    - {name: broker-3, port: 19103}
    - {name: broker-4, port: 19104}
    - {name: broker-5, port: 19105}
    - {name: broker-6, port: 19106}
    - {name: broker-7, port: 19107}
    - {name: broker-8, port: 19108}
    - {name: broker-9, port: 19109}
    - {name: broker-10, port: 19110}
    - {name: broker-11, port: 19111}
    - {name: broker-12, port: 19112}
    - {name: broker-13, port: 19113}
    - {name: broker-14, port: 19114}
    - {name: broker-15, port: 19115}
    - {name: broker-16, port: 19116}
    - {name: broker-17, port: 19117}
    - {name: broker-18, port: 19118}
    - {name: broker-19, port: 19119}
    - {name: broker-20, port: 19120}
    - {name: broker-21, port: 19121}
    - {name: broker-22, port: 19122}
    - {name: broker-23, port: 19123}
    - {name: broker-24, port: 19124}
    - {name: broker-25, port: 19125}
    - {name: broker-26, port: 19126}
    - {name: broker-27, port: 19127}
    - {name: broker-28, port: 19128}
    - {name: broker-29, port: 19129}
    - {name: broker-30, port: 19130}
    - {name: broker-31, port: 19131}
    - {name: broker-32, port: 19132}
    - {name: broker-33, port: 19133}
    - {name: broker-34, port: 19134}
    - {name: broker-35, port: 19135}
    - {name: broker-36, port: 19136}
    - {name: broker-37, port: 19137}
    - {name: broker-38, port: 19138}
    - {name: broker-39, port: 19139}
    - {name: broker-40, port: 19140}
    - {name: broker-41, port: 19141}
    - {name: broker-42, port: 19142}
    - {name: broker-43, port: 19143}
    - {name: broker-44, port: 19144}
    - {name: broker-45, port: 19145}
    - {name: broker-46, port: 19146}
    - {name: broker-47, port: 19147}
    - {name: broker-48, port: 19148}
    - {name: broker-49, port: 19149}
    - {name: broker-50, port: 19150}
    - {name: broker-51, port: 19151}
    - {name: broker-52, port: 19152}
    - {name: broker-53, port: 19153}
    - {name: broker-54, port: 19154}
    - {name: broker-55, port: 19155}
    - {name: broker-56, port: 19156}
    - {name: broker-57, port: 19157}
    - {name: broker-58, port: 19158}
    - {name: broker-59, port: 19159}
    - {name: broker-60, port: 19160}
    - {name: broker-61, port: 19161}
    - {name: broker-62, port: 19162}
    - {name: broker-63, port: 19163}
    - {name: broker-64, port: 19164}
    - {name: broker-65, port: 19165}
    - {name: broker-66, port: 19166}
    - {name: broker-67, port: 19167}
    - {name: broker-68, port: 19168}
    - {name: broker-69, port: 19169}
    - {name: broker-70, port: 19170}
    - {name: broker-71, port: 19171}
    - {name: broker-72, port: 19172}
    - {name: broker-73, port: 19173}
    - {name: broker-74, port: 19174}
    - {name: broker-75, port: 19175}
    - {name: broker-76, port: 19176}
    - {name: broker-77, port: 19177}
    - {name: broker-78, port: 19178}
    - {name: broker-79, port: 19179}
    - {name: broker-80, port: 19180}
    - {name: broker-81, port: 19181}
    - {name: broker-82, port: 19182}
    - {name: broker-83, port: 19183}
    - {name: broker-84, port: 19184}
    - {name: broker-85, port: 19185}
    - {name: broker-86, port: 19186}
    - {name: broker-87, port: 19187}
    - {name: broker-88, port: 19188}
    - {name: broker-89, port: 19189}
    - {name: broker-90, port: 19190}
    - {name: broker-91, port: 19191}
    - {name: broker-92, port: 19192}
    - {name: broker-93, port: 19193}
    - {name: broker-94, port: 19194}
    - {name: broker-95, port: 19195}
    - {name: broker-96, port: 19196}
    - {name: broker-97, port: 19197}
    - {name: broker-98, port: 19198}
    - {name: broker-99, port: 19199}
    - {name: broker-100, port: 19200}
    - {name: broker-101, port: 19201}
    - {name: broker-102, port: 19202}
    - {name: broker-103, port: 19203}
    - {name: broker-104, port: 19204}
    - {name: broker-105, port: 19205}
    - {name: broker-106, port: 19206}
    - {name: broker-107, port: 19207}
    - {name: broker-108, port: 19208}
    - {name: broker-109, port: 19209}
    - {name: broker-110, port: 19210}
    - {name: broker-111, port: 19211}
    - {name: broker-112, port: 19212}
    - {name: broker-113, port: 19213}
    - {name: broker-114, port: 19214}
    - {name: broker-115, port: 19215}
    - {name: broker-116, port: 19216}
    - {name: broker-117, port: 19217}
    - {name: broker-118, port: 19218}
    - {name: broker-119, port: 19219}
    - {name: broker-120, port: 19220}
    - {name: broker-121, port: 19221}
    - {name: broker-122, port: 19222}
    - {name: broker-123, port: 19223}
    - {name: broker-124, port: 19224}
    - {name: broker-125, port: 19225}
    - {name: broker-126, port: 19226}
    - {name: broker-127, port: 19227}
    - {name: broker-128, port: 19228}
    - {name: broker-129, port: 19229}
    - {name: broker-130, port: 19230}
    - {name: broker-131, port: 19231}
    - {name: broker-132, port: 19232}
    - {name: broker-133, port: 19233}
    - {name: broker-134, port: 19234}
    - {name: broker-135, port: 19235}
    - {name: broker-136, port: 19236}
    - {name: broker-137, port: 19237}
    - {name: broker-138, port: 19238}
    - {name: broker-139, port: 19239}
    - {name: broker-140, port: 19240}
    - {name: broker-141, port: 19241}
    - {name: broker-142, port: 19242}
    - {name: broker-143, port: 19243}
    - {name: broker-144, port: 19244}
    - {name: broker-145, port: 19245}
    - {name: broker-146, port: 19246}
    - {name: broker-147, port: 19247}
    - {name: broker-148, port: 19248}
    - {name: broker-149, port: 19249}
    - {name: broker-150, port: 19250}
    - {name: broker-151, port: 19251}
    - {name: broker-152, port: 19252}
    - {name: broker-153, port: 19253}
    - {name: broker-154, port: 19254}
    - {name: broker-155, port: 19255}
    - {name: broker-156, port: 19256}
    - {name: broker-157, port: 19257}
    - {name: broker-158, port: 19258}
    - {name: broker-159, port: 19259}
    - {name: broker-160, port: 19260}
    - {name: broker-161, port: 19261}
    - {name: broker-162, port: 19262}
    - {name: broker-163, port: 19263}
    - {name: broker-164, port: 19264}
    - {name: broker-165, port: 19265}
    - {name: broker-166, port: 19266}
    - {name: broker-167, port: 19267}
    - {name: broker-168, port: 19268}
    - {name: broker-169, port: 19269}
    - {name: broker-170, port: 19270}
    - {name: broker-171, port: 19271}
    - {name: broker-172, port: 19272}
    - {name: broker-173, port: 19273}
    - {name: broker-174, port: 19274}
    - {name: broker-175, port: 19275}
    - {name: broker-176, port: 19276}
    - {name: broker-177, port: 19277}
    - {name: broker-178, port: 19278}
    - {name: broker-179, port: 19279}
    - {name: broker-180, port: 19280}
    - {name: broker-181, port: 19281}
    - {name: broker-182, port: 19282}
    - {name: broker-183, port: 19283}
    - {name: broker-184, port: 19284}
    - {name: broker-185, port: 19285}
    - {name: broker-186, port: 19286}
    - {name: broker-187, port: 19287}
    - {name: broker-188, port: 19288}
    - {name: broker-189, port: 19289}
    - {name: broker-190, port: 19290}
    - {name: broker-191, port: 19291}
    - {name: broker-192, port: 19292}
    - {name: broker-193, port: 19293}
    - {name: broker-194, port: 19294}
    - {name: broker-195, port: 19295}
    - {name: broker-196, port: 19296}
    - {name: broker-197, port: 19297}
    - {name: broker-198, port: 19298}
    - {name: broker-199, port: 19299}
    - {name: broker-200, port: 19300}
    - {name: broker-201, port: 19301}
    - {name: broker-202, port: 19302}
    - {name: broker-203, port: 19303}
    - {name: broker-204, port: 19304}
    - {name: broker-205, port: 19305}
    - {name: broker-206, port: 19306}
    - {name: broker-207, port: 19307}
    - {name: broker-208, port: 19308}
    - {name: broker-209, port: 19309}
    - {name: broker-210, port: 19310}
    - {name: broker-211, port: 19311}
    - {name: broker-212, port: 19312}
    - {name: broker-213, port: 19313}
    - {name: broker-214, port: 19314}
    - {name: broker-215, port: 19315}
    - {name: broker-216, port: 19316}
    - {name: broker-217, port: 19317}
    - {name: broker-218, port: 19318}
    - {name: broker-219, port: 19319}
    - {name: broker-220, port: 19320}
    - {name: broker-221, port: 19321}
    - {name: broker-222, port: 19322}
    - {name: broker-223, port: 19323}
    - {name: broker-224, port: 19324}
    - {name: broker-225, port: 19325}
    - {name: broker-226, port: 19326}
    - {name: broker-227, port: 19327}
    - {name: broker-228, port: 19328}
    - {name: broker-229, port: 19329}
    - {name: broker-230, port: 19330}
    - {name: broker-231, port: 19331}
    - {name: broker-232, port: 19332}
    - {name: broker-233, port: 19333}
    - {name: broker-234, port: 19334}
    - {name: broker-235, port: 19335}
    - {name: broker-236, port: 19336}
    - {name: broker-237, port: 19337}
    - {name: broker-238, port: 19338}
    - {name: broker-239, port: 19339}
    - {name: broker-240, port: 19340}
    - {name: broker-241, port: 19341}
    - {name: broker-242, port: 19342}
    - {name: broker-243, port: 19343}
    - {name: broker-244, port: 19344}
    - {name: broker-245, port: 19345}
    - {name: broker-246, port: 19346}
    - {name: broker-247, port: 19347}
    - {name: broker-248, port: 19348}
    - {name: broker-249, port: 19349}
    - {name: broker-250, port: 19350}
    - {name: broker-251, port: 19351}
    - {name: broker-252, port: 19352}
    - {name: broker-253, port: 19353}
    - {name: broker-254, port: 19354}
    - {name: broker-255, port: 19355}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offsetwatch
  labels:
    app.kubernetes.io/instance: "offsetwatch"
    app.kubernetes.io/part-of: offsetwatch
spec:
  # Keep it at one: docs/deployment.md says why, and how to grow.
  replicas: 1
  # The new pod takes connections before the old one stops.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: offsetwatch}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: offsetwatch
        app.kubernetes.io/name: offsetwatch
        app.kubernetes.io/part-of: offsetwatch
      annotations:
        prometheus.io/port: "9640"
        prometheus.io/scrape: "true"
    spec:
      # Longer than proxy.drain_timeout.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 19092
        fsGroup: 19092
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: offsetwatch-token
          secret:
            optional: true
            secretName: offsetwatch-token
      containers:
        - name: offsetwatch
          image: "offsetwatch:0.1.0"
          args:
            - run
            - --bootstrap=kafka:9092
            - --listen=:19092
            - --admin=:9640
            # A broker's port is 19100 plus its node id modulo 256. The Service must list every one.
            - --broker-ports=19100-19355
            # The default would be the pod's address, which clients would still dial once it is gone.
            - --advertise=offsetwatch.$(POD_NAMESPACE).svc
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: OFFSETWATCH__ADMIN__TOKEN_FILE
              value: /etc/offsetwatch/token/token
          ports:
            - {name: bootstrap, containerPort: 19092}
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - mountPath: /etc/offsetwatch/token
              name: offsetwatch-token
              readOnly: true
          # Both are patient, because failing either cuts off every client.
          readinessProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 15
          livenessProbe:
            httpGet: {path: /healthz, port: 9640}
            timeoutSeconds: 5
            failureThreshold: 6
          # A CPU limit would delay the traffic.
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 550m
              memory: 96Mi
          imagePullPolicy: IfNotPresent
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
