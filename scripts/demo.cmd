@py "%~dp0tasks.py" demo %*
