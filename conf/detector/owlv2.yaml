defaults: [owlvit, _self_]

name: owlv2
_target_: gipl.detectors.owlvit.Owlv2
weights: google/owlv2-base-patch16-ensemble
image_size: 960
