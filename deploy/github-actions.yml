# Copy to .github/workflows/. For OWNER/model-floor@COMMIT, give this project's repository and a commit of it.
name: blog

on:
  schedule:
    - cron: "0 6 * * *"
  workflow_dispatch:
  pull_request:

permissions:
  contents: read

jobs:
  draft:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    env:
      MODEL_FLOOR_EXPECT_EVERY: 26h
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: OWNER/model-floor@COMMIT
        id: floor
        with:
          floor: claude-opus-5
          pipeline: blog
          artifacts: drafts/*.md
      - uses: anthropics/claude-code-action@v1
        timeout-minutes: 120
        with:
          path_to_claude_code_executable: ${{ steps.floor.outputs.executable }}
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: Write today's post in drafts/.
          claude_args: --model claude-opus-5 --permission-mode acceptEdits
      # Above all when the run was not approved, or timed out.
      - uses: OWNER/model-floor@COMMIT
        if: always()
        with:
          command: report
          pushgateway: ${{ secrets.PUSHGATEWAY_URL }}
      - uses: actions/upload-artifact@v4
        with:
          name: drafts
          path: drafts/

  # For a repository whose jobs record their lines with `git = true`.
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/model-floor@COMMIT
        with:
          command: review
          floor: claude-opus-5
          allow-unrecorded: true
