@py "%~dp0tasks.py" test %*
