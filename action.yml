name: Settle
description: Install Settle, and bring up the cluster of a cluster file
inputs:
  file:
    description: The cluster file. Without one, Settle is only installed
    default: ""
  timeout:
    description: The deadline for the run
    default: 10m
runs:
  using: composite
  steps:
    - name: Install Settle
      shell: bash
      run: |
        cargo install --locked --root "$RUNNER_TEMP/settle" --path "$GITHUB_ACTION_PATH/crates/kube-settle"
        echo "$RUNNER_TEMP/settle/bin" >>"$GITHUB_PATH"
    - name: Bring up the cluster, and make it the current context
      if: inputs.file != ''
      shell: bash
      env:
        FILE: ${{ inputs.file }}
        TIMEOUT: ${{ inputs.timeout }}
      run: |
        settle up --filename="$FILE" --timeout="$TIMEOUT"
        settle kubeconfig --filename="$FILE" --merge
