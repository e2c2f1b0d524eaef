"""What people do with torchvision and timm. Each function must match PyTorch."""

from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from small_models import floats, sample, scrambled
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

# The arguments of transforms that both versions have.
_EITHER = {
    "Resize": [(9, 14)],
    "CenterCrop": [10],
    "RandomCrop": [16, 4],
    "RandomResizedCrop": [12],
    "RandomHorizontalFlip": [0.9],
    "RandomVerticalFlip": [0.9],
    "Pad": [2, 0, "reflect"],
    "RandomRotation": [30],
    "RandomAffine": [20, (0.1, 0.1), (0.9, 1.1), 5],
    "RandomPerspective": [0.4, 1.0],
    "ColorJitter": [0.3, 0.3, 0.3, 0.1],
    "Grayscale": [],
    "GaussianBlur": [3],
    "RandomInvert": [1.0],
    "RandomAdjustSharpness": [2, 1.0],
    "RandomAutocontrast": [1.0],
    "ElasticTransform": [20.0, 2.0],
    "FiveCrop": [8],
}
_BYTES_ONLY = {
    "RandomEqualize": [1.0],
    "RandomPosterize": [3, 1.0],
    "RandomSolarize": [100, 1.0],
    "AutoAugment": [],
    "RandAugment": [],
    "TrivialAugmentWide": [],
    "AugMix": [],
}


def _picture(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 24, 3), np.uint8))


def _transformed(image, table):
    results = {}
    for version in (transforms, v2):
        for name, arguments in table.items():
            torch.manual_seed(0)
            results[f"{version.__name__}.{name}"] = getattr(version, name)(*arguments)(image)
    return results


def transforms_of_floats(device):
    table = {**_EITHER, "Normalize": [[0.4] * 3, [0.2] * 3], "RandomErasing": [1.0]}
    return _transformed(transforms.ToTensor()(_picture()).to(device), table)


def transforms_of_bytes(device):
    return _transformed(transforms.PILToTensor()(_picture()).to(device), _EITHER | _BYTES_ONLY)


def transforms_of_pictures(device):
    results = _transformed(_picture(), _EITHER | _BYTES_ONLY)
    return {name: np.array(each) for name, each in results.items()}


def boxes_masks_and_batches(device):
    size = {"canvas_size": (20, 24), "device": device}
    target = {
        "image": v2.ToImage()(_picture()).to(device),
        "boxes": tv_tensors.BoundingBoxes([[2.0, 3, 12, 15], [9, 1, 20, 9]], format="XYXY", **size),
        "points": tv_tensors.KeyPoints([[4.0, 5], [9, 9]], **size),
        "mask": tv_tensors.Mask(floats(2, 20, 24) > 0, dtype=torch.uint8, device=device),
        "labels": torch.tensor([1, 2], device=device),
    }
    steps = [v2.ToDtype(torch.float32, scale=True), v2.RandomZoomOut(p=1), v2.RandomIoUCrop()]
    steps += [v2.RandomHorizontalFlip(1), v2.RandomRotation(15), v2.Resize(16)]
    result = v2.Compose(steps)(target)
    batch = floats(2, 3, 8, 8).to(device), target["labels"]
    mixed = [each(num_classes=3)(*batch) for each in (v2.MixUp, v2.CutMix)]
    return [result, [type(each).__name__ for each in result.values()], mixed]


def data_sets_and_grids(device):
    for seed in range(6):
        Path(f"pictures/{seed % 2}").mkdir(parents=True, exist_ok=True)
        _picture(seed).save(f"pictures/{seed % 2}/{seed}.png")
    steps = transforms.Compose([transforms.RandomCrop(16), transforms.ToTensor()])
    folder = torchvision.datasets.ImageFolder("pictures", steps)
    images, labels = next(iter(torch.utils.data.DataLoader(folder, 4, shuffle=True)))
    torchvision.utils.save_image(images.to(device), "grid.png", nrow=2)
    grid = torchvision.utils.make_grid(images.to(device) * 3 - 1, normalize=True, scale_each=True)
    fake = torchvision.datasets.FakeData(2, (3, 8, 8), transform=transforms.ToTensor())
    pictures = [Image.open("grid.png"), transforms.ToPILImage()(images[0].to(device))]
    return [images, labels, grid, fake[1], [np.array(each) for each in pictures]]


def drawing_and_box_ops(device):
    image = transforms.PILToTensor()(_picture())
    boxes = torch.tensor([[2.0, 3, 12, 15], [9, 1, 20, 9]], device=device)
    masks, ops = floats(2, 20, 24) > 1, torchvision.ops
    return [
        torchvision.utils.draw_bounding_boxes(image, boxes.cpu(), colors="red"),
        torchvision.utils.draw_segmentation_masks(image, masks),
        torchvision.utils.flow_to_image(floats(2, 6, 6)),
        ops.generalized_box_iou(boxes, boxes + 1),
        ops.box_convert(boxes, "xyxy", "cxcywh"),
        ops.masks_to_boxes(masks.to(device)),
        ops.sigmoid_focal_loss(floats(2, 20, 24).to(device), masks.float().to(device)),
    ]


def timm_training(device):
    import timm.loss
    import timm.optim
    import timm.utils

    # Optimizers that divide by the gradient's size would magnify float32's rounding.
    model = scrambled(timm.create_model("test_resnet", num_classes=4, drop_path_rate=0.1)).double()
    average = timm.utils.ModelEmaV3(model, decay=0.5)
    mix = timm.data.Mixup(cutmix_alpha=1.0, num_classes=4)
    losses = {}
    for name in ("adamw", "lamb", "lion", "adabelief", "adafactor", "madgrad", "rmsproptf", "lars"):
        optimizer = timm.optim.create_optimizer_v2(model, name, lr=1e-3, weight_decay=0.01)
        for step in range(2):
            np.random.seed(step)
            images, labels = mix(floats(4, 3, 64, 64).double(), torch.arange(4))
            losses[name] = timm.loss.SoftTargetCrossEntropy()(model(images), labels)
            losses[name].backward()
            optimizer.step()
            optimizer.zero_grad()
            average.update(model)
    return [losses, average.module(images)]


def timm_features(device):
    import timm

    model = timm.create_model("test_convnext", features_only=True).to(device).eval()
    vit = timm.create_model("test_vit", dynamic_img_size=True).to(device).eval()
    torch.save(vit.state_dict(), "vit.pth")
    timm.models.load_checkpoint(vit, "vit.pth")
    images = floats(1, 3, 64, 96).to(device)
    return [sample(each) for each in (*model(images), vit.forward_features(images))]
