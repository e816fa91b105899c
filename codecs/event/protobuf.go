package event

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/structpb"    // for an Any
	_ "google.golang.org/protobuf/types/known/timestamppb" // for an Any
	_ "google.golang.org/protobuf/types/known/wrapperspb"  // for an Any

	"troupe/codecs/settings"
	"troupe/codecs/stored"
)

// Protobuf returns a function that turns one kind of message into JSON, with the names of its .proto file.
// A record that is JSON already passes as it is, and one in a schema registry's framing loses that.
func Protobuf(descriptorSet []byte, message string) (func(record []byte) ([]byte, error), error) {
	var set descriptorpb.FileDescriptorSet
	if proto.Unmarshal(descriptorSet, &set) != nil || len(set.File) == 0 {
		return nil, errors.New("it is not a descriptor set; make one with `protoc --include_imports --descriptor_set_out=FILE`")
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, fmt.Errorf("%w; make it with --include_imports", err)
	}
	found, _ := files.FindDescriptorByName(protoreflect.FullName(message))
	kind, ok := found.(protoreflect.MessageDescriptor)
	if !ok {
		var names []string
		for _, file := range set.File {
			for _, m := range file.MessageType {
				names = append(names, strings.TrimPrefix(file.GetPackage()+"."+m.GetName(), "."))
			}
		}
		return nil, fmt.Errorf("it has no message %q; %s", message, settings.Suggest(message, names))
	}
	resolver := anyResolver{dynamicpb.NewTypes(files)}
	indexes := messageIndexes(kind)
	return func(record []byte) ([]byte, error) {
		if len(record) > 0 && record[0] == '{' { // as protobuf, that would open a group, which proto3 does not have
			return record, nil
		}
		if hasRegistryHeader(record) {
			var found []int64
			found, record = cutMessageIndexes(record[registryHeaderBytes:])
			if !slices.Equal(found, indexes) {
				return nil, fmt.Errorf("it is not a %s: its message index is %v, and that type's is %v", message, found, indexes)
			}
		}
		m := dynamicpb.NewMessage(kind)
		if err := (proto.UnmarshalOptions{RecursionLimit: MaxDepth}).Unmarshal(record, m); err != nil {
			return nil, fmt.Errorf("it is not a %s: %w", message, err)
		}
		return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true, Resolver: resolver}.Marshal(m)
	}, nil
}

// messageIndexes returns a message's index in its file, followed by its index in each enclosing message.
func messageIndexes(message protoreflect.Descriptor) []int64 {
	if _, isFile := message.(protoreflect.FileDescriptor); isFile {
		return nil
	}
	return append(messageIndexes(message.Parent()), int64(message.Index()))
}

// cutMessageIndexes reads the list that follows a registry header. An empty list stands for [0].
func cutMessageIndexes(data []byte) (indexes []int64, rest []byte) {
	count, next := stored.Varint(data, 0)
	if count == 0 {
		indexes = []int64{0}
	}
	for count = min(count, MaxDepth); count > 0 && next < len(data); count-- {
		var index int64
		index, next = stored.Varint(data, next)
		indexes = append(indexes, index)
	}
	return indexes, data[min(next, len(data)):]
}

// anyResolver finds the type in an Any among those of the descriptor set, and then among the well-known types.
// Any other type is read as Empty, so that the record's remaining fields still count.
type anyResolver struct{ *dynamicpb.Types }

func (r anyResolver) FindMessageByURL(url string) (protoreflect.MessageType, error) {
	if found, err := r.Types.FindMessageByURL(url); err == nil {
		return found, nil
	}
	if found, err := protoregistry.GlobalTypes.FindMessageByURL(url); err == nil {
		return found, nil
	}
	return (&emptypb.Empty{}).ProtoReflect().Type(), nil
}
