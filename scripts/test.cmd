@echo off
rem Set everything up, and run the quick tests, or else pytest with these arguments.
setlocal
if not defined PYTHON set PYTHON=python
"%PYTHON%" "%~dp0install.py" tests --requirement requirements.txt --editable .[zig] || exit /b 1
cd /d "%~dp0.."
.venv\Scripts\python.exe scripts\run_tests.py %*
