# On a tag such as v1.2.3, publishes the image, the chart, and static binaries for x86-64 and Arm.
# docs/contributing.md says what the repository needs for it.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  # Nothing is published until both binaries have passed.
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: x86_64}
          - {runner: ubuntu-24.04-arm, architecture: aarch64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag and the registry
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml || { echo "::error::Cargo.toml has another version than the tag" && exit 1; }
          [[ $REGISTRY ]] || { echo "::error::set the repository variable REGISTRY to the host of a container registry" && exit 1; }
      - name: Build the image, and take the static binary from it
        run: |
          docker build --file deploy/Containerfile --tag "offsetwatch:$ARCHITECTURE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "offsetwatch:$ARCHITECTURE" --version
          mkdir -p "$RUNNER_TEMP/built" && cd "$RUNNER_TEMP"
          docker save --output "built/image-$ARCHITECTURE.tar" "offsetwatch:$ARCHITECTURE"
          docker cp "$(docker create "offsetwatch:$ARCHITECTURE"):/usr/local/bin/offsetwatch" offsetwatch
          tar -czf "built/offsetwatch-${GITHUB_REF_NAME#v}-$ARCHITECTURE-linux.tar.gz" offsetwatch
      - name: Have that binary catch a loss on real Kafka
        run: OFFSETWATCH_UNDER_TEST=$RUNNER_TEMP/offsetwatch scripts/test a_loss_is_listed a_loss_fails_the_run
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: ${{ runner.temp }}/built
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: built
          merge-multiple: true
      - name: Package the chart
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          scripts/package-chart "$image" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs" built
      - name: Log in to the registry
        env:
          LOGIN: ${{ vars.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "$REGISTRY" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
          helm registry login "$REGISTRY" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
      - name: Push the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          for architecture in x86_64 aarch64; do
            docker load --input "built/image-$architecture.tar"
            docker tag "offsetwatch:$architecture" "$IMAGE:$version-$architecture"
            docker push "$IMAGE:$version-$architecture"
          done
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version-"{x86_64,aarch64}
          helm push "built/offsetwatch-$version.tgz" "oci://$IMAGE/charts"
      - name: Publish the release
        working-directory: built
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum offsetwatch-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" offsetwatch-* SHA256SUMS --verify-tag \
            --notes "The image is \`$IMAGE:${GITHUB_REF_NAME#v}\`, and the chart \`oci://$IMAGE/charts/offsetwatch\`. CHANGELOG.md has the changes."
