package camera

import (
	"hash/crc32"

	"troupe/actors/stream"
	"troupe/actors/task"
	"troupe/actors/tree"
	"troupe/storage/log"
)

// A camera belongs to the node that owns its partition of this topic, which has no records.
var tasks = log.Topic{Name: log.InternalPrefix + "cameras", Partitions: 64}

// Start spawns /node/cameras, which runs this node's share of them.
func Start(root *tree.Ref, hub *stream.Hub, all []Settings) (*task.Task, error) {
	return task.Start(root, task.Config{
		Name: "cameras", Kind: "cameras", Workers: "pulled", Log: hub.Log, Topics: []log.Topic{tasks}, Group: log.Group{Name: tasks.Name, Stateless: tasks.Name},
		NewWorkers: func(lease log.Lease) (specs []tree.Spec) {
			for _, s := range all {
				if crc32.ChecksumIEEE([]byte(s.Name))%uint32(tasks.Partitions) == uint32(lease.Partition()) {
					specs = append(specs, tree.Spec{Name: s.Name, Kind: "camera", New: func() tree.Actor { return &camera{Settings: s, hub: hub} }})
				}
			}
			return specs
		},
	})
}
