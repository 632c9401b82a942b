// Keeps many goroutines busy on their small stacks, and prints what its environment says of a preloaded library.
package main

import (
	"fmt"
	"os"
	"os/user"
)

func main() {
	user.Current() // With cgo, this makes it a dynamic program.
	sums := make(chan int)
	for worker := 0; worker < 100; worker++ {
		go func() {
			sum := 0
			for number := 0; number < 3000000; number++ {
				sum += number % 7
			}
			sums <- sum
		}()
	}
	total := 0
	for worker := 0; worker < 100; worker++ {
		total += <-sums
	}
	fmt.Printf("%d %d %q\ndone\n", total, os.Getpagesize(), os.Getenv("LD_PRELOAD"))
}
