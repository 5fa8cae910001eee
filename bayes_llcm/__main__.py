from bayes_llcm.cli import main

main(prog_name="bayes-llcm")
