from receipt_gap_workflow.cli.main import main

main()
