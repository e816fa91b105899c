package troupe

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"troupe/codecs/event"
)

// This file has how the values of a program's extensions are stored.

// checkStorable refuses a state with a field that JSON would lose without a word.
func checkStorable(t reflect.Type, within ...reflect.Type) error {
	if slices.Contains(within, t) || encodesItself(t) || (encodesItself(reflect.PointerTo(t)) && addressable(within)) {
		return nil
	}
	switch within = append(within, t); t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkStorable(t.Elem(), within...)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Tag.Get("json") == "-" || field.Name == "_" {
				continue
			} else if !field.IsExported() && (!field.Anonymous || field.Type.Kind() != reflect.Struct) {
				return fmt.Errorf("its state is stored as JSON, which would lose the field %s of %v: export it, or tag it `json:\"-\"`", field.Name, t)
			} else if err := checkStorable(field.Type, within...); err != nil {
				return err
			}
		}
	}
	return nil
}

func encodesItself(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// addressable reports whether JSON can call a pointer's method on a value, which in a map it cannot.
func addressable(within []reflect.Type) bool {
	for _, t := range slices.Backward(within) {
		if t.Kind() != reflect.Struct && t.Kind() != reflect.Array {
			return t.Kind() != reflect.Map
		}
	}
	return true
}

// mustJSON fails the shard, which shows the reason in the actor tree, rather than commit less than there is.
func mustJSON(what, whose string, v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Errorf("%s %.100q: %w", what, whose, err))
	}
	return data
}

// keyedJSON holds an actor to what a Kafka broker takes, on every log and in its tests.
func keyedJSON(what, key string, v any) []byte {
	data := mustJSON(what, key, v)
	if size := len(key) + len(data); size > event.MaxSize {
		panic(fmt.Errorf("%s %.100q has %d bytes, past the limit of %d", what, key, size, event.MaxSize))
	}
	return data
}
