// Usage: moby FILE
//
// For each line of input, reads the table with moby/sys, and prints the nanoseconds taken and the
// number of mounts.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/moby/sys/mountinfo"
)

func main() {
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		started := time.Now()
		file, err := os.Open(os.Args[1])
		if err != nil {
			log.Fatal(err)
		}
		mounts, err := mountinfo.GetMountsFromReader(file, nil)
		if err != nil {
			log.Fatal(err)
		}
		file.Close()
		fmt.Println(time.Since(started).Nanoseconds(), len(mounts))
	}
}
