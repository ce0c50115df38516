# Copy to .github/workflows/ in the pipeline's repository.
name: blog

on:
  schedule:
    - cron: "0 6 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  draft:
    runs-on: ubuntu-latest
    env:
      MODEL_FLOOR_EXPECT_EVERY: 26h
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        env:
          # This project's repository and a commit of it: git+https://HOST/OWNER/model-floor@COMMIT
          SOURCE: ${{ vars.MODEL_FLOOR_SOURCE }}
        run: |
          pip install "model-floor-guard[client] @ ${SOURCE:?Set the repository variable MODEL_FLOOR_SOURCE}"
          python -c 'import claude_agent_sdk; print(claude_agent_sdk.__path__[0] + "/_bundled")' >>"$GITHUB_PATH"
      - name: Run
        timeout-minutes: 120
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >-
          model-floor run --state-dir "$RUNNER_TEMP/model-floor"
          --pipeline blog --floor claude-opus-5 --artifact 'drafts/*.md' --
          claude -p "Write today's post in drafts/." --model claude-opus-5 --permission-mode acceptEdits
      # Above all when the run was not approved.
      - name: Push metrics
        if: always()
        env:
          PUSHGATEWAY_URL: ${{ secrets.PUSHGATEWAY_URL }}
        run: >-
          model-floor exporter --state-dir "$RUNNER_TEMP/model-floor" --cache-dir "$RUNNER_TEMP/model-floor-cache"
          --once --push "$PUSHGATEWAY_URL"
      - uses: actions/upload-artifact@v4
        with:
          name: drafts
          path: drafts/
