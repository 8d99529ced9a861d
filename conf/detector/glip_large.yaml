defaults: [glip, _self_]

name: glip_large
_target_: gipl.detectors.glip.detector.GlipLarge
weights: hf://GLIPModel/GLIP/glip_large_model.pth
