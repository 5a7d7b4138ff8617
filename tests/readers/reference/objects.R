# The twelve made-up cells of conftest.py, as R users save them.
# Run it in this folder, once with SeuratObject 4 and SingleCellExperiment, once with SeuratObject 5.
suppressMessages({ library(SeuratObject); library(Matrix) })
names <- paste0("c", 0:11)
meta <- data.frame(
  sample = rep(c("s10", "s2", "s1"), each = 4),
  batch = factor(rep(c("a", "b"), 6)),
  condition = iconv(rep(c("Sj\u00f6gren", "Sj\u00f6gren", "healthy"), each = 4), "UTF-8", "latin1"),
  state = factor(c(rep(c("T cell", "T cell", "T cell", "B"), 2), rep("B", 4))),
  passed = c(NA, rep(TRUE, 11)), order = 1:12, well = as.character(1:12),
  row.names = names
)
pcs <- cbind(PC_1 = 0:11 + 0.5, PC_2 = -(0:11) / 8, PC_3 = 1, PC_4 = 2)
rownames(pcs) <- names
counts <- outer(1:6, 1:12) %% 5
dimnames(counts) <- list(paste0("Gene", 1:6), names)
sparse <- as(counts, "CsparseMatrix")

seurat <- CreateSeuratObject(sparse, meta.data = meta)
seurat[["ADT"]] <- CreateAssayObject(sparse[1:2, ] * 100)
seurat[["umap"]] <- CreateDimReducObject(unname(pcs[, 1:2]) |> `rownames<-`(names), key = "UMAP_", assay = "RNA")
seurat[["pca"]] <- CreateDimReducObject(pcs, key = "PC_", assay = "RNA")
Idents(seurat) <- rep(c("early", "late"), each = 6)
seurat@misc <- list(raw = as.raw(1:3), code = nchar, namespace = .BaseNamespaceEnv, call = quote(stop()))

if (packageVersion("SeuratObject") >= "5.0.0") {
  seurat[["RNA"]] <- split(seurat[["RNA"]], f = seurat$batch)
  saveRDS(seurat, "seurat5_split.rds")
} else {
  suppressMessages(library(SingleCellExperiment))
  seurat@reductions$harmony <- CreateDimReducObject(2 * pcs[12:1, ], key = "PC_", assay = "RNA")
  saveRDS(seurat, "seurat4.rds")
  sce <- SingleCellExperiment(
    list(logcounts = log1p(counts), counts = as(sparse, "TsparseMatrix")),
    colData = meta, reducedDims = list(TSNE = pcs[, 1:2] * 9, PCA = pcs)
  )
  sce$sample <- Rle(sce$sample)
  saveRDS(sce, "experiment.rds", compress = "xz")
  embeddings <- pcs[12:1, ]
  save(meta, embeddings, counts, file = "workspace.RData", compress = "bzip2")
  saveRDS(cbind(meta, pcs), "frame.rds", compress = FALSE, version = 2)
  saveRDS(list(first = cbind(meta, pcs), second = meta[1:8, ]), "frames.rds")
  saveRDS(table(meta$sample, meta$state), "table.rds")
  saveRDS(lm(order ~ 1, meta)$call, "call.rds")
}
