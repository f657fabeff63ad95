#!/bin/sh
# Submits a backfill that runs only at night, one block at a time, and reserves 20%
# of the slots for daily work. Prints the job's id.
#   nightly.sh TABLE [WINDOW]
exec sluice submit customers "$1" --name backfill --arg reason=backfill \
	--priority low --block-size 500 --watermark 450 --max-active 80% \
	--window "${2:-22:00-06:00}" --pause-on-errors 20%
