name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CPU_TORCH: torch --index-url https://download.pytorch.org/whl/cpu

jobs:
  engine:
    name: Lint, types and tests
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: scripts/test

  slicer:
    name: Tests in Slicer (${{ matrix.os }})
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: linux, runner: ubuntu-24.04 }
          # These two runners lack the OpenGL that Slicer's views need.
          - { os: win, runner: windows-2025, options: --no-main-window }
          - { os: macosx, runner: macos-15, options: --no-main-window }
    steps:
      - uses: actions/checkout@v7
      - name: Download Slicer's latest release
        working-directory: ${{ runner.temp }}
        run: curl -fsSL --retry 3 -o installer "https://download.slicer.org/download?os=${{ matrix.os }}&stability=release"

      - name: Install on Linux
        if: matrix.os == 'linux'
        working-directory: ${{ runner.temp }}
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 \
            qt5dxcb-plugin libsm6 libgl1-mesa-dri xvfb
          mkdir Slicer
          tar -xzf installer -C Slicer --strip-components=1
          Slicer/bin/PythonSlicer -m pip install ${{ env.CPU_TORCH }}
          echo "SLICER=$PWD/Slicer/Slicer" >> "$GITHUB_ENV"

      - name: Install on Windows
        if: matrix.os == 'win'
        working-directory: ${{ runner.temp }}
        shell: pwsh
        run: |
          Rename-Item installer installer.exe
          Start-Process .\installer.exe -ArgumentList '/S', '/D=C:\Slicer' -Wait
          C:\Slicer\bin\PythonSlicer.exe -m pip install ${{ env.CPU_TORCH }}
          'SLICER=C:/Slicer/Slicer.exe' >> $env:GITHUB_ENV

      - uses: actions/setup-python@v7
        if: matrix.os == 'macosx'
        with:
          python-version-file: .python-version
      - name: Install on macOS, with a native Python for the worker
        if: matrix.os == 'macosx'
        run: |
          sudo softwareupdate --install-rosetta --agree-to-license
          mv "$RUNNER_TEMP/installer" "$RUNNER_TEMP/Slicer.dmg"
          PAGER=true hdiutil attach "$RUNNER_TEMP/Slicer.dmg" -nobrowse -mountpoint /Volumes/Slicer <<< y
          cp -R /Volumes/Slicer/Slicer.app /Applications
          python -m pip install .
          echo "WORKER_PYTHON=$(command -v python)" >> "$GITHUB_ENV"
          echo "SLICER=/Applications/Slicer.app/Contents/MacOS/Slicer" >> "$GITHUB_ENV"

      - name: Open every panel and run every self-test
        run: |
          ${{ matrix.os == 'linux' && 'xvfb-run -a' || '' }} "$SLICER" --no-splash --testing ${{ matrix.options }} \
            --additional-module-paths "$GITHUB_WORKSPACE"/{GlioSeg,CrossModaUDA,MammoBlur,HeadNeckSeg,ModelRunner} \
            --python-script Testing/in_slicer/self_tests.py

      - name: Run the demo headless
        run: |
          ${{ matrix.os == 'linux' && 'xvfb-run -a' || '' }} "$SLICER" --no-splash --no-main-window \
            --python-script Resources/Scripts/OncoSliceHeadless.py -- \
            demo -o "$RUNNER_TEMP/demo" --worker-python "${WORKER_PYTHON:-}"
          test -f "$RUNNER_TEMP/demo/glioma/report.json"

      - name: Use every module with mouse and keyboard, in both themes
        if: matrix.os == 'linux'
        run: |
          for theme in light dark; do
            mkdir -p "$RUNNER_TEMP/screenshots/$theme"
            xvfb-run -a -s "-screen 0 1920x1080x24" "$SLICER" --no-splash --testing \
              --additional-module-paths "$GITHUB_WORKSPACE"/{GlioSeg,CrossModaUDA,MammoBlur,HeadNeckSeg,ModelRunner} \
              --python-script Testing/in_slicer/gui_tests.py -- \
              --theme "$theme" --screenshots "$RUNNER_TEMP/screenshots/$theme"
          done
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && matrix.os == 'linux' }}
        with:
          name: screenshots
          path: ${{ runner.temp }}/screenshots
