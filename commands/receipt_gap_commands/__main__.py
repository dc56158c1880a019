from receipt_gap_commands.main import main

main()
