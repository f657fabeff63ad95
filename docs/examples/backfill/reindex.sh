#!/bin/sh
# Simulates reindexing one customer, for both daily and backfill records.
sleep 0.01
echo "indexed $1"
