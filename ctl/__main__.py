from ctl.cli import main

main(prog_name="pumice")
