from fastac_cli.main import main

main(prog_name="fastac")
