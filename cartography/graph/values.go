package graph

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/neo4j/neo4j-go-driver/v5/neo4j/dbtype"
)

// walk replaces each value within lists and maps, in place.
func walk(value any, change func(any) any) any {
	switch v := value.(type) {
	case []any:
		for i := range v {
			v[i] = walk(v[i], change)
		}
	case map[string]any:
		for key := range v {
			v[key] = walk(v[key], change)
		}
	default:
		return change(value)
	}
	return value
}

// fromJSON keeps whole numbers whole, as LIMIT and IDs need them.
func fromJSON(raw json.RawMessage) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return walk(value, func(v any) any {
		number, ok := v.(json.Number)
		if !ok {
			return v
		} else if whole, err := number.Int64(); err == nil {
			return whole
		}
		fraction, rangeErr := number.Float64()
		err = cmp.Or(err, rangeErr)
		return fraction
	}), err
}

// plain turns a node or a relationship into its properties, a path into a list of
// those, a point into its coordinates, and a time into ISO 8601.
func plain(value any) any {
	return walk(value, func(value any) any {
		switch v := value.(type) {
		case dbtype.Entity:
			return plain(v.GetProperties())
		case dbtype.Path:
			return plain(along(v))
		case dbtype.Point2D:
			return plain(map[string]any{"srid": v.SpatialRefId, "x": v.X, "y": v.Y})
		case dbtype.Point3D:
			return plain(map[string]any{"srid": v.SpatialRefId, "x": v.X, "y": v.Y, "z": v.Z})
		case time.Time:
			return v.Format(time.RFC3339Nano)
		case dbtype.Date, dbtype.Time, dbtype.LocalTime, dbtype.LocalDateTime, dbtype.Duration, *dbtype.InvalidValue:
			return fmt.Sprint(v)
		case float64:
			if math.IsNaN(v) || math.IsInf(v, 0) {
				return fmt.Sprint(v) // JSON has no such number
			}
		}
		return value
	})
}

// along lists a path in its order. Its Nodes has each only once, however often it is passed.
func along(path dbtype.Path) []any {
	if len(path.Nodes) == 0 {
		return []any{}
	}
	nodes := map[string]dbtype.Node{}
	for _, node := range path.Nodes {
		nodes[node.ElementId] = node
	}
	at, steps := path.Nodes[0].ElementId, []any{path.Nodes[0]}
	for _, link := range path.Relationships {
		if at == link.StartElementId {
			at = link.EndElementId
		} else {
			at = link.StartElementId
		}
		steps = append(steps, link, nodes[at])
	}
	return steps
}
