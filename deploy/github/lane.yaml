# Copy this into .github/workflows/ of the repository that has the lane's Compose file.
# docs/automation.md says how to set up the runner.
name: lane

on:
  pull_request:  # not pull_request_target, which would give a fork's files the secret
    types: [opened, reopened, synchronize, labeled, closed]
    branches: [main]
    paths: [compose.yaml]

permissions:
  contents: read
  pull-requests: write

env:
  GATEKEEPER_URL: http://127.0.0.1:8480
  LANE_FILE: compose.yaml
  PULL_REQUEST: ${{ github.event.number }}

jobs:
  lane:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, lane]
    timeout-minutes: 1440  # a canary may wait for a maintenance window
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}

      # An engine may mount a file of the pull request, and the next checkout rewrites this folder.
      - name: Keep the files
        run: |
          name=pr-$PULL_REQUEST-$(git -C "$(dirname "$LANE_FILE")" rev-parse --short=12 HEAD:./)
          kept=$HOME/lane-candidates/$name
          if [ ! -d "$kept" ]; then
            mkdir -p "$kept.new" && git archive HEAD | tar -x -C "$kept.new" && mv "$kept.new" "$kept"
          fi
          printf 'CANDIDATE=%s\nCANDIDATE_FILE=%s\n' "$name" "$kept/$LANE_FILE" >> "$GITHUB_ENV"

      - name: Rehearse
        if: github.event.action != 'labeled' && github.event.action != 'closed'
        env: {GATEKEEPER_TOKEN: "${{ secrets.GATEKEEPER_TOKEN }}"}
        run: |
          gatekeeper submit "$CANDIDATE_FILE" --name "$CANDIDATE" --dry-run
          gatekeeper rehearse "$CANDIDATE_FILE" --remote || [ $? = 3 ]  # 3: it could not be rehearsed

      - name: Run the canary
        if: github.event.action == 'labeled' && github.event.label.name == 'canary'
        env: {GATEKEEPER_TOKEN: "${{ secrets.GATEKEEPER_TOKEN }}"}
        run: |
          run=$(gatekeeper submit "$CANDIDATE_FILE" --name "$CANDIDATE" --skip-auto-promotion --json | jq -r .id)
          gatekeeper show "$run" --wait --format markdown > "$RUNNER_TEMP/write-up.md"

      - name: Promote
        if: github.event.action == 'closed' && github.event.pull_request.merged
        env: {GATEKEEPER_TOKEN: "${{ secrets.GATEKEEPER_TOKEN }}"}
        run: |
          run=$(gatekeeper runs --kind canary --search "$CANDIDATE" --json | jq -r '.items[0].id // empty')
          if [ -z "$run" ]; then  # what was merged has not been tried yet
            run=$(gatekeeper submit "$CANDIDATE_FILE" --name "$CANDIDATE" --skip-auto-promotion --json | jq -r .id)
          fi
          gatekeeper show "$run" --wait --format markdown > "$RUNNER_TEMP/write-up.md"
          run=$(gatekeeper approve "$run" --json | jq -r .id)
          gatekeeper show "$run" --wait --format markdown > "$RUNNER_TEMP/write-up.md"

      - name: Post the write-up
        if: "!cancelled()"
        env: {GH_TOKEN: "${{ github.token }}"}
        run: |
          if [ -s "$RUNNER_TEMP/write-up.md" ]; then
            gh pr comment "$PULL_REQUEST" --repo "$GITHUB_REPOSITORY" --body-file "$RUNNER_TEMP/write-up.md"
          fi

defaults:
  run: {shell: bash}  # which stops at the first command that fails, in a pipe too
