// Sluice runs a command over millions of records, on one machine or many.
package main

import (
	"os"

	"github.com/sluice/sluice/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
