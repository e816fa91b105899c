package config

import (
	"fmt"
	"net/netip"
)

// ParseNetworks reads addresses such as 10.0.0.7, and networks such as 10.0.0.0/24.
func ParseNetworks(list []string) (networks []netip.Prefix, err error) {
	for _, text := range list {
		network, err := netip.ParsePrefix(text)
		if address, fault := netip.ParseAddr(text); fault == nil {
			network = netip.PrefixFrom(address, address.BitLen())
		} else if err != nil {
			return nil, fmt.Errorf("%q is neither an address nor a network such as 10.0.0.0/24", text)
		}
		networks = append(networks, network)
	}
	return networks, nil
}
