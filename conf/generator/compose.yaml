# New scenes from the support images' own objects and backgrounds. It needs no network, key or GPU.
name: compose
_target_: gipl.generate.compose.Compose
per_image: 1
min_images: 32
