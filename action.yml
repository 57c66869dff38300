name: Settle
description: Install Settle, and bring up the cluster of a cluster file
inputs:
  file:
    description: The cluster file. Without one, Settle is only installed
    default: ""
  timeout:
    description: The deadline for the run, if not Settle's default
    default: ""
runs:
  using: composite
  steps:
    - name: Install Settle
      shell: bash
      working-directory: ${{ github.action_path }}
      env:
        REPOSITORY: ${{ github.action_repository }}
        REVISION: ${{ github.action_ref }}
      run: |
        # Only a release has archives. Any other revision is built.
        if [[ $REVISION =~ ^v[0-9]+\.[0-9]+\.[0-9]+ ]]; then
          scripts/install "$GITHUB_SERVER_URL/$REPOSITORY/releases/download/$REVISION" "${REVISION#v}" "$RUNNER_TEMP/settle"
        else
          rustup toolchain install 1.95 --profile minimal --no-self-update
          cargo +1.95 install --locked --root "$RUNNER_TEMP/settle" --path crates/kube-settle
        fi
        echo "$RUNNER_TEMP/settle/bin" >>"$GITHUB_PATH"
    - name: Bring up the cluster, and make it the current context
      if: inputs.file != ''
      shell: bash
      env:
        FILE: ${{ inputs.file }}
        TIMEOUT: ${{ inputs.timeout }}
      run: |
        settle up --filename="$FILE" ${TIMEOUT:+"--timeout=$TIMEOUT"}
        settle kubeconfig --filename="$FILE" --merge
