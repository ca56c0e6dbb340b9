@echo off
rem Set everything up, and run `python -m nanoinfer` with these arguments.
setlocal
if not defined PYTHON set PYTHON=python
"%PYTHON%" "%~dp0install.py" engine --constraint requirements.txt --editable .[zig] || exit /b 1
"%~dp0..\.venv\Scripts\python.exe" -m nanoinfer %*
