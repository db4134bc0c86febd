package bolttest

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Struct is a message, or a value such as a node or a date.
type Struct struct {
	Tag    byte
	Fields []any
}

// Of returns a structure.
func Of(tag byte, fields ...any) Struct { return Struct{tag, fields} }

// pack always takes the widest form, which every reader must accept.
func pack(out []byte, value any) []byte {
	sized := func(marker byte, n int) []byte { return binary.BigEndian.AppendUint32(append(out, marker), uint32(n)) }
	all := func(out []byte, values []any) []byte {
		for _, v := range values {
			out = pack(out, v)
		}
		return out
	}
	switch v := value.(type) {
	case nil:
		return append(out, 0xC0)
	case bool:
		return append(out, map[bool]byte{false: 0xC2, true: 0xC3}[v])
	case int:
		return binary.BigEndian.AppendUint64(append(out, 0xCB), uint64(v))
	case float64:
		return binary.BigEndian.AppendUint64(append(out, 0xC1), math.Float64bits(v))
	case []byte:
		return append(sized(0xCE, len(v)), v...)
	case string:
		return append(sized(0xD2, len(v)), v...)
	case []any:
		return all(sized(0xD6, len(v)), v)
	case map[string]any:
		out = sized(0xDA, len(v))
		for key, member := range v {
			out = pack(pack(out, key), member)
		}
		return out
	case Struct:
		return all(append(out, 0xB0|byte(len(v.Fields)), v.Tag), v.Fields)
	}
	panic(fmt.Sprintf("PackStream has no %T", value))
}

// packed is what is left to read of a message.
type packed []byte

func (p *packed) take(n int) (taken []byte) {
	taken, *p = (*p)[:n], (*p)[n:]
	return taken
}

func (p *packed) unsigned(width int) (n int) {
	for _, b := range p.take(width) {
		n = n<<8 | int(b)
	}
	return n
}

func (p *packed) values(n int) []any {
	values := make([]any, n)
	for i := range values {
		values[i] = p.value()
	}
	return values
}

func (p *packed) value() any {
	marker := p.take(1)[0]
	kind, size := marker&0xF0, int(marker&0x0F)
	switch {
	case int8(marker) >= -16:
		return int(int8(marker))
	case marker == 0xC0:
		return nil
	case marker == 0xC1:
		return math.Float64frombits(uint64(p.unsigned(8)))
	case marker == 0xC2 || marker == 0xC3:
		return marker == 0xC3
	case kind == 0xC0:
		width := 1 << (size % 4)
		return p.unsigned(width) << (64 - 8*width) >> (64 - 8*width)
	case kind == 0xD0:
		kind, size = 0x80+byte(size/4)<<4, p.unsigned(1<<(size%4))
	}
	switch kind {
	case 0x80:
		return string(p.take(size))
	case 0x90:
		return p.values(size)
	case 0xA0:
		members := map[string]any{}
		for range size {
			key := p.value().(string)
			members[key] = p.value()
		}
		return members
	}
	return Struct{p.take(1)[0], p.values(size)}
}
