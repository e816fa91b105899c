module example.com/embedded

go 1.26.8

require troupe v0.0.0

replace troupe => ../..
