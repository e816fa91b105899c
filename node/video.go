package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"troupe/actors/camera"
	"troupe/actors/detector"
	"troupe/actors/stream"
	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/config"
	"troupe/engine/vision"
	"troupe/gateway"
	"troupe/internal/models"
)

// startVideo leaves n.streams nil if the node has no part in video.
func (n *Node) startVideo(transport tree.Transport, refuse func(error)) error {
	v, serves, works := n.config.Video, n.options.has(gateway.RoleGateway), n.options.has(gateway.RoleVision)
	if v.Detectors == nil || (!serves && !works) {
		return nil
	}
	program, err := worker.Find("vision")
	if err != nil && (v.Cameras != nil || slices.ContainsFunc(v.Detectors, func(d detector.Settings) bool { return d.Func == nil || d.Gate })) {
		return err
	}
	parent, err := n.tree.Root.Spawn(tree.Group("detectors"))
	if err != nil {
		return err
	}
	hub := stream.Config{Zones: v.Zones, Events: n.config.GetTopic(v.Events).Topic, Tables: n.group("tables"), Log: n.log, Transport: transport, Program: program, Refuse: refuse}
	for _, c := range v.Cameras {
		hub.Cameras = append(hub.Cameras, c.Name)
	}
	for _, settings := range v.Detectors {
		if settings.Kind == vision.External && n.options.Kafka.Brokers == nil {
			err = errors.New("an external detector needs --kafka, through which it gets its frames")
		} else if works {
			err = n.findModel(&settings)
		}
		if err != nil {
			return fmt.Errorf("detector %s: %w", settings.Name, err)
		}
		d, err := detector.Start(parent, detector.Config{Settings: settings, Log: n.log, Program: program, Asks: serves || v.Cameras != nil, Works: works, Refuse: refuse})
		if err != nil {
			return err
		}
		hub.Detectors = append(hub.Detectors, d)
	}
	if n.streams, err = stream.Start(n.tree.Root, hub); err != nil || !works || v.Cameras == nil {
		return err
	}
	cameras, err := camera.Start(n.tree.Root, n.streams, v.Cameras)
	n.tasks = append(n.tasks, cameras)
	return err
}

// findModel fills in a detector's model and labels.
func (n *Node) findModel(d *detector.Settings) (err error) {
	d.Setup = proto.CloneOf(d.Setup)
	dir, labels := cmp.Or(n.options.Models, models.DefaultDir()), n.config.Video.LabelFiles[d.Name]
	switch {
	case d.Func != nil, d.Kind == vision.Motion, d.Kind == vision.External:
		return nil
	case d.Source != "":
		_, err = os.Stat(d.Source)
	case d.Kind == vision.Cascade:
		d.Source = "/usr/share/opencv4/haarcascades/haarcascade_frontalface_default.xml"
		if _, err = os.Stat(d.Source); err != nil {
			err = fmt.Errorf("%w; install the package opencv-data, or name a model", err)
		}
	case d.Kind == vision.YuNet:
		d.Source, err = models.YuNet.In(dir)
	default:
		d.Source, err = models.FastestDet.In(dir)
		labels = cmp.Or(labels, filepath.Join(dir, models.COCONames.Name()))
	}
	if err == nil && labels != "" && d.Labels == nil {
		d.Labels, err = config.ReadLabels(labels)
	}
	return err
}
