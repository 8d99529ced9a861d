# The papers' own scores, by dataset and shots. Each method names the settings that make a run its counterpart.
- source: LoRA paper, Table I
  caveat: The LoRA paper uses splits of its own, and on DOTA it counts shots and scores in tiles of 512 px.
  settings: {detector: diffusiondet, shot: image, branch: finetune}
  methods:
    - settings: {lora.rank: 0}
      scores:
        dior: {1: 10.66, 5: 31.29, 10: 41.50, 50: 59.71}
        dota: {1: 4.23, 5: 22.52, 10: 32.77, 50: 49.17}
    - settings: {lora: direct, lora.rank: 4}
      scores:
        dior: {1: 7.32, 5: 24.14, 10: 34.72, 50: 56.43}
        dota: {1: 1.86, 5: 15.17, 10: 25.12, 50: 42.90}
    - settings: {lora: direct, lora.rank: 8}
      scores:
        dior: {1: 6.83, 5: 24.84, 10: 34.25, 50: 53.41}
        dota: {1: 1.81, 5: 14.83, 10: 24.54, 50: 42.07}
    - settings: {lora: direct, lora.rank: 32}
      scores:
        dior: {1: 7.51, 5: 24.02, 10: 33.91, 50: 53.24}
        dota: {1: 1.81, 5: 15.15, 10: 25.07, 50: 42.50}
    - settings: {lora: direct, lora.rank: 128}
      scores:
        dior: {1: 6.52, 5: 24.45, 10: 33.23, 50: 56.47}
        dota: {1: 1.70, 5: 14.73, 10: 25.06, 50: 42.15}
    - settings: {lora: after_finetune, lora.rank: 4}
      scores:
        dior: {1: 11.48, 5: 32.40, 10: 40.64, 50: 57.72}
        dota: {1: 4.89, 5: 22.75, 10: 32.23, 50: 47.90}
    - settings: {lora: after_finetune, lora.rank: 8}
      scores:
        dior: {1: 11.58, 5: 32.2, 10: 40.68, 50: 57.74}
        dota: {1: 4.85, 5: 22.83, 10: 32.33, 50: 47.99}
    - settings: {lora: after_finetune, lora.rank: 32}
      scores:
        dior: {1: 11.64, 5: 32.35, 10: 40.81, 50: 57.78}
        dota: {1: 4.84, 5: 22.91, 10: 32.30, 50: 48.03}
    - settings: {lora: after_finetune, lora.rank: 128}
      scores:
        dior: {1: 11.57, 5: 32.45, 10: 41.18, 50: 57.70}
        dota: {1: 4.97, 5: 22.85, 10: 32.14, 50: 47.94}

- source: GiPL, Tables 1 and 3
  caveat: &gipl GiPL validates on the test split, and the AP50 that it states may be AP.
  settings: {detector: glip_large, lora.rank: 0}
  methods:
    - settings: {branch: zero_shot}
      scores:
        carpk: {1: 50.7, 5: 50.7, 10: 50.7}
    - settings: {branch: finetune}
      scores:
        carpk: {1: 49.4, 5: 42.5, 10: 40.9}
    - settings: {branch: pseudo}
      scores:
        carpk: {1: 63.3, 5: 63.0, 10: 61.3}

- source: GiPL, Tables 1 and 2
  caveat: *gipl
  settings: {detector: grounding_dino_base, lora.rank: 0}
  methods:
    - settings: {branch: zero_shot}
      scores:
        ruod: {1: 31.5, 5: 31.5, 10: 31.5}
        cardd: {1: 12.0, 5: 12.0, 10: 12.0}
    - settings: {branch: finetune, augment: ets}
      scores:
        ruod: {1: 30.8, 5: 35.8, 10: 34.6}
        cardd: {1: 34.2, 5: 43.8, 10: 47.0}
    - settings: {branch: generative}
      scores:
        ruod: {1: 34.6, 5: 41.1, 10: 42.1}
        cardd: {1: 39.7, 5: 47.4, 10: 48.3}
