package cartography

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// prefix begins the name of each variable that the operator sets for a module.
const prefix = "CARTOGRAPHY_"

// item is one part of a module in the registry.
type item struct {
	// argument is always given.
	argument string
	// credential is a variable that the module gets under its own name, and renamed are those that it gets without the prefix.
	credential string
	isRequired bool
	renamed    []string

	// name is that of a parameter, and the rest describes it.
	name     string
	kind     kind
	fallback string
	// valid matches a value, and wants says that in words.
	valid *regexp.Regexp
	wants string
	least int64
	// isDestination says that it decides where a credential is sent.
	isDestination bool
	// parent names the parameter that has the rest of its host's name.
	parent string
}

type kind int

const (
	isText kind = iota
	isNumber
	isFlag
	isList
)

const maxValue = 2000

func fixed(argument string) item { return item{argument: argument} }

func optional(flag, variable string) item {
	return item{argument: "--" + flag + "-env-var=" + prefix + variable, credential: prefix + variable}
}

func required(flag, variable string) item {
	i := optional(flag, variable)
	i.isRequired = true
	return i
}

func renamed(variables string) item { return item{renamed: strings.Fields(variables)} }

// variables maps the names that the module gets to those that the operator sets.
func (i item) variables() map[string]string {
	names := map[string]string{}
	for _, name := range i.renamed {
		names[name] = prefix + name
	}
	if i.credential != "" {
		names[i.credential] = i.credential
	}
	return names
}

func matching(name, pattern, wants string) item {
	return item{name: name, valid: regexp.MustCompile(`^(?:` + pattern + `)$`), wants: wants}
}

func text(name string) item {
	return matching(name, `[\w./@:,+=?&%#{}\[\]\\^$|()*!-]+`, "ASCII letters, digits and punctuation, with no space or quote")
}

func shaped(name, pattern string) item { return matching(name, pattern, "of the form "+pattern) }

func oneOf(name, words string) item {
	return matching(name, strings.ReplaceAll(words, " ", "|"), "one of "+strings.ReplaceAll(words, " ", ", "))
}

func someOf(name, words string) item {
	i := oneOf(name, words)
	i.kind = isList
	return i
}

func flag(name string) item { return item{name: name, kind: isFlag} }

func number(name string, least int64) item { return item{name: name, kind: isNumber, least: least} }

// hostPattern is narrow enough that Python and Go cannot disagree on where a URL leads.
const hostPattern = `[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?`

func address(name string) item {
	i := matching(name, `https?://`+hostPattern+`(/[\w./~%+=?&:,!-]*)?`, "a plain URL, with no user or fragment")
	i.isDestination = true
	return i
}

func host(name string) item {
	i := matching(name, hostPattern, "the name of a host")
	i.isDestination = true
	return i
}

func (i item) below(parent string) item {
	i.parent, i.valid = parent, regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*$`)
	return i
}

// or gives a parameter its default, as it would be typed.
func (i item) or(fallback string) item {
	i.fallback = fallback
	return i
}

// fromText returns the JSON that was meant by text on a command line.
func (i item) fromText(typed string) json.RawMessage {
	var value any = typed
	switch i.kind {
	case isNumber:
		if n, err := strconv.ParseInt(typed, 10, 64); err == nil {
			value = n
		}
	case isFlag:
		if on, err := strconv.ParseBool(typed); err == nil {
			value = on
		}
	case isList:
		value = strings.Split(typed, ",")
	case isText:
	}
	raw, _ := json.Marshal(value)
	return raw
}

func (i item) flag() string { return "--" + strings.ReplaceAll(i.name, "_", "-") }

// arguments checks a parameter's value, and spells it. Each argument is one word, so no value can be taken for a flag.
func (i item) arguments(raw json.RawMessage, mayReach func(destination string) error) (arguments []string, err error) {
	var values []string
	switch isNull := string(raw) == "null"; i.kind {
	case isFlag:
		var on bool
		if isNull || json.Unmarshal(raw, &on) != nil {
			return nil, errors.New("must be true or false")
		} else if on {
			arguments = []string{i.flag()}
		}
		return arguments, nil
	case isNumber:
		var n int32
		if isNull || json.Unmarshal(raw, &n) != nil || int64(n) < i.least {
			return nil, fmt.Errorf("must be a whole number, from %d", i.least)
		}
		return []string{fmt.Sprint(i.flag(), "=", n)}, nil
	case isList:
		if json.Unmarshal(raw, &values) != nil || len(values) == 0 {
			return nil, errors.New("must be a list, each item " + i.wants)
		}
	case isText:
		if values = []string{""}; json.Unmarshal(raw, &values[0]) != nil {
			return nil, errors.New("must be text; put it in quotes")
		}
	}
	for _, value := range values {
		// The value is not repeated: it may be a credential in the wrong place.
		switch {
		case strings.HasPrefix(value, "-"):
			return nil, errors.New("may not begin with a dash")
		case len(value) > maxValue:
			return nil, fmt.Errorf("is longer than the limit of %d bytes", maxValue)
		case !i.valid.MatchString(value):
			return nil, errors.New("must be " + i.wants)
		case i.isDestination && strings.TrimSuffix(value, "/") != strings.TrimSuffix(i.fallback, "/"):
			if err := mayReach(value); err != nil {
				return nil, err
			}
		}
		if argument := i.flag() + "=" + value; !slices.Contains(arguments, argument) {
			arguments = append(arguments, argument)
		}
	}
	return arguments, nil
}

// origin returns the scheme, host and port of a URL, or of a bare host over https.
func origin(destination string) string {
	scheme, rest, ok := strings.Cut(strings.ToLower(destination), "://")
	if !ok {
		scheme, rest = "https", scheme
	}
	if rest, _, _ = strings.Cut(rest, "/"); scheme == "https" {
		rest = strings.TrimSuffix(rest, ":443")
	}
	return scheme + "://" + rest
}
