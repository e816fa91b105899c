//go:build native

package native

import (
	"errors"
	"fmt"

	ort "github.com/yalue/onnxruntime_go"

	"troupe/codecs/video"
	"troupe/engine/vision"
)

// network is a model with one picture as its input.
type network struct {
	session   *ort.DynamicAdvancedSession
	input     ort.InputOutputInfo
	outputs   []ort.InputOutputInfo
	requested int
}

// openNetwork computes the named outputs, or with none, the first.
func openNetwork(setup *video.Setup, runtime string, requested []string) (*network, error) {
	ort.SetSharedLibraryPath(runtime)
	if err := ort.InitializeEnvironment(); err != nil {
		return nil, fmt.Errorf("loading ONNX Runtime: %w", err)
	}
	options, err := ort.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	err = errors.Join(ort.DisableTelemetry(), options.SetIntraOpNumThreads(1), options.SetInterOpNumThreads(1),
		options.AddSessionConfigEntry("session.set_denormal_as_zero", "1"))
	if err != nil {
		return nil, err
	}
	inputs, outputs, err := ort.GetInputOutputInfoWithOptions(setup.Source, options)
	if err != nil {
		return nil, err
	} else if len(inputs) != 1 || len(inputs[0].Dimensions) != 4 || inputs[0].DataType != ort.TensorElementDataTypeFloat || len(outputs) == 0 {
		return nil, fmt.Errorf("%s does not take one picture of float32", setup.Source)
	}
	if err := useProvider(options, setup.Provider); err != nil {
		return nil, fmt.Errorf("provider %s needs an ONNX Runtime that has it, named in TROUPE_ONNXRUNTIME: %w", setup.Provider, err)
	}
	if requested == nil {
		requested = []string{outputs[0].Name}
	}
	session, err := ort.NewDynamicAdvancedSession(setup.Source, []string{inputs[0].Name}, requested, options)
	return &network{session, inputs[0], outputs, len(requested)}, err
}

func useProvider(options *ort.SessionOptions, name string) error {
	switch name {
	case "cuda":
		settings, err := ort.NewCUDAProviderOptions()
		if err != nil {
			return err
		}
		return options.AppendExecutionProviderCUDA(settings)
	case "tensorrt":
		settings, err := ort.NewTensorRTProviderOptions()
		if err != nil {
			return err
		}
		return options.AppendExecutionProviderTensorRT(settings)
	case "openvino":
		return options.AppendExecutionProviderOpenVINO(nil)
	}
	return nil
}

// run gives `read` outputs that are valid until it returns.
func (n *network) run(planes []float32, width, height int, read func([]vision.Tensor) ([]*video.Detection, error)) ([]*video.Detection, error) {
	input, err := ort.NewTensor(ort.NewShape(1, 3, int64(height), int64(width)), planes)
	if err != nil {
		return nil, err
	}
	defer release(input)
	values, tensors := make([]ort.Value, n.requested), make([]vision.Tensor, n.requested)
	if err := n.session.Run([]ort.Value{input}, values); err != nil {
		return nil, err
	}
	defer release(values...)
	for i, value := range values {
		floats, ok := value.(*ort.Tensor[float32])
		if !ok {
			return nil, errors.New("the model's output is not float32")
		}
		tensors[i] = vision.Tensor{Shape: floats.GetShape(), Values: floats.GetData()}
	}
	return read(tensors)
}

func release(values ...ort.Value) {
	for _, value := range values {
		_ = value.Destroy() // it only frees memory
	}
}
