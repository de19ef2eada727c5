## What later releases and other machines must keep: ABIs, stored formats, arm64.
