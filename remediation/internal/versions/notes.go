package versions

import (
	"fmt"
	"strings"
)

// Moved words one package's move. An empty version means that it is not there.
func Moved(name, from, to string) string {
	switch {
	case from == "":
		return name + " " + to + " (added)"
	case to == "":
		return name + " " + from + " (removed)"
	}
	return name + " " + from + " to " + to
}

// AlsoMoved words the other moves in a lockfile as one note, or none.
func AlsoMoved(file string, moves []string) []string {
	const most = 20
	if len(moves) == 0 {
		return nil
	}
	if len(moves) > most {
		moves = append(moves[:most:most], fmt.Sprintf("and %d more", len(moves)-most))
	}
	return []string{file + " also changes " + strings.Join(moves, ", ")}
}
