package tree_test

import (
	"fmt"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

func Example() {
	before := tree.Tree{
		"go.mod":  {Mode: tree.Regular, Data: []byte("module app\n")},
		"main.go": {Mode: tree.Regular, Data: []byte("package main\n")},
	}
	after := before.Apply(tree.Patch{"go.mod": before["go.mod"], "main.go": {Mode: tree.Deleted}, "go.sum": {Mode: tree.Regular}})
	fmt.Println(before.Changed(after))
	// Output: [go.sum main.go]
}
