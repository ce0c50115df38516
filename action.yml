name: model-floor
description: Keep Claude Code from filing the work of a weaker model, and check who wrote a pull request's lines.

inputs:
  command:
    description: >-
      `setup` before the agent's step, `report` after it (with `if: always()`), or `review` to judge a pull request.
    default: setup
  floor:
    description: The weakest model that will do. Without it, the policy file must have one.
  effort:
    description: The least effort that will do.
  pipeline:
    description: For `setup`. The name in records and metrics.
  artifacts:
    description: For `setup`. Files or patterns to seal, one a line.
  config:
    description: For `setup`. The policy file, if it is not model-floor.toml.
  client:
    description: For `setup`. The path of Claude Code. Without it, the version that this project tests is installed.
  pushgateway:
    description: For `report`. The address of a Pushgateway.
  base:
    description: For `review`. The commit to compare with.
    default: ${{ github.event.pull_request.base.sha }}
  allow-unrecorded:
    description: For `review`. With `true`, lines that no run claims pass.
    default: "false"
  key:
    description: For `review`. A public key in PEM. Only records that it signed can approve.
  python:
    description: Python 3.11 or later.
    default: python3

outputs:
  executable:
    description: From `setup`, for claude-code-action's `path_to_claude_code_executable`.
    value: ${{ steps.setup.outputs.executable }}

runs:
  using: composite
  steps:
    - name: Install
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        CLIENT: ${{ inputs.client }}
        PYTHON: ${{ inputs.python }}
      run: |
        case "$COMMAND" in
          setup | report | review) ;;
          *) echo "::error::command must be setup, report or review"; exit 2 ;;
        esac
        home="$RUNNER_TEMP/model-floor"
        extra=
        if [ "$COMMAND" = setup ] && [ -z "$CLIENT" ]; then extra='[client]'; fi
        if [ -e "$home/installed$extra" ]; then exit; fi
        mkdir -p "$home"
        cd "$home" # out of the checkout, or a pull request's own venv.py would run
        if [ ! -e venv ]; then "$PYTHON" -m venv venv; fi
        grep -oE '^[[:alnum:]._-]+==[^\]+' "$GITHUB_ACTION_PATH/requirements.lock" >versions
        venv/bin/pip install --quiet --constraint versions "$GITHUB_ACTION_PATH$extra"
        touch installed "installed$extra"

    - name: Set up
      id: setup
      if: inputs.command == 'setup'
      shell: bash
      env:
        FLOOR: ${{ inputs.floor }}
        EFFORT: ${{ inputs.effort }}
        PIPELINE: ${{ inputs.pipeline }}
        ARTIFACTS: ${{ inputs.artifacts }}
        CONFIG: ${{ inputs.config }}
        CLIENT: ${{ inputs.client }}
      run: |
        home="$RUNNER_TEMP/model-floor"
        python() { "$home/venv/bin/python" -I -c "$@"; }
        if [ -z "$CLIENT" ]; then
          CLIENT=$(python 'from guard.client.program import bundled_client; print(bundled_client())')
        fi
        CLIENT=$(python 'import os, shutil, sys; print(os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1]))' "$CLIENT")
        "$CLIENT" --version
        if [ -n "$ARTIFACTS" ]; then
          ARTIFACTS=$(python 'import json, sys; print(json.dumps([*filter(str.strip, sys.argv[1].splitlines())]))' "$ARTIFACTS")
        fi
        STATE_DIR="${MODEL_FLOOR_STATE_DIR:-$home/state}"
        for name in FLOOR EFFORT PIPELINE ARTIFACTS CONFIG CLIENT STATE_DIR; do
          case "${!name}" in
            *[$'\n\r']*) echo "::error::$name must be one line"; exit 2 ;;
            ?*) printf 'MODEL_FLOOR_%s=%s\n' "$name" "${!name}" >>"$GITHUB_ENV" ;;
          esac
        done

        # claude-code-action puts the executable's folder first on PATH, so it must not hold our python or pip.
        mkdir -p "$home/bin"
        ln -sf "$CLIENT" "$home/bin/claude"
        for name in model-floor model-floor-claude; do
          # Each notes its process ID for `report`.
          printf '#!/bin/bash\necho $$ >>%q\nexec %q "$@"\n' "$home/started" "$home/venv/bin/$name" >"$home/bin/$name"
          chmod +x "$home/bin/$name"
        done
        echo "$home/bin" >>"$GITHUB_PATH"
        echo "executable=$home/bin/model-floor-claude" >>"$GITHUB_OUTPUT"

    - name: Report
      if: inputs.command == 'report'
      shell: bash
      env:
        PUSHGATEWAY: ${{ inputs.pushgateway }}
      run: |
        home="$RUNNER_TEMP/model-floor"
        guard="$home/venv/bin/model-floor"
        is_going() { [[ "$(ps -ww -o args= -p "$1")" == *"$guard"* ]]; }

        # On a time-out the runner ends only the step's shell. A run that is left must be stopped to be sealed.
        touch "$home/started"
        while read -r id; do
          if is_going "$id"; then kill "$id" || true; fi
          for _ in {1..300}; do
            if is_going "$id"; then sleep 0.2; else break; fi
          done
        done <"$home/started"

        printf '### model-floor\n\n%s\n' "$("$guard" runs 2>&1 | sed 's/^/    /')" | tee -a "$GITHUB_STEP_SUMMARY"
        if [ -n "$PUSHGATEWAY" ]; then
          "$guard" exporter --cache-dir "$home/cache" --once --push "$PUSHGATEWAY"
        fi

    - name: Review
      if: inputs.command == 'review'
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        FLOOR: ${{ inputs.floor }}
        EFFORT: ${{ inputs.effort }}
        ALLOW_UNRECORDED: ${{ inputs.allow-unrecorded }}
        KEY: ${{ inputs.key }}
      run: |
        home="$RUNNER_TEMP/model-floor"
        options=("--diff=${BASE:?outside a pull request, give the input base}" --format markdown)
        if [ -n "$FLOOR" ]; then options+=("--floor=$FLOOR"); fi
        if [ -n "$EFFORT" ]; then options+=("--effort=$EFFORT"); fi
        if [ "$ALLOW_UNRECORDED" = true ]; then options+=(--allow-unrecorded); fi
        if [ -n "$KEY" ]; then
          printf '%s\n' "$KEY" >"$home/key.pem"
          options+=("--key=$home/key.pem")
        fi
        "$home/venv/bin/model-floor" verify "${options[@]}" | tee -a "$GITHUB_STEP_SUMMARY"
